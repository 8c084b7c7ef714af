BEGIN TRANSACTION;
CREATE TABLE iceberg_namespace_properties (
	catalog_name VARCHAR(255) NOT NULL, 
	namespace VARCHAR(255) NOT NULL, 
	property_key VARCHAR(255) NOT NULL, 
	property_value VARCHAR(1000) NOT NULL, 
	PRIMARY KEY (catalog_name, namespace, property_key)
);
INSERT INTO "iceberg_namespace_properties" VALUES('default','default','exists','true');
CREATE TABLE iceberg_tables (
	catalog_name VARCHAR(255) NOT NULL, 
	table_namespace VARCHAR(255) NOT NULL, 
	table_name VARCHAR(255) NOT NULL, 
	metadata_location VARCHAR(1000), 
	previous_metadata_location VARCHAR(1000), 
	iceberg_type VARCHAR(5), 
	PRIMARY KEY (catalog_name, table_namespace, table_name)
);
INSERT INTO "iceberg_tables" VALUES('default','default','tail','/tmp/setu-fixture/out/tail/metadata/00001-1e1548dc-ad97-4fb3-9794-899fea4dc56c.metadata.json','/tmp/setu-fixture/out/tail/metadata/00000-73ec20fd-8d10-47c6-8845-5abf6257747b.metadata.json','TABLE');
INSERT INTO "iceberg_tables" VALUES('default','default','swapped','/tmp/setu-fixture/out/swapped/metadata/00001-bd5c9a9f-0b97-46b5-99e5-ce8d01102abd.metadata.json','/tmp/setu-fixture/out/swapped/metadata/00000-c5a8c828-da95-467c-ada2-98d571594ab1.metadata.json','TABLE');
INSERT INTO "iceberg_tables" VALUES('default','default','begun','/tmp/setu-fixture/out/begun/metadata/00000-e2507415-8a19-4d66-98d4-7d6750a2da0a.metadata.json',NULL,'TABLE');
COMMIT;
