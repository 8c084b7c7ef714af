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
INSERT INTO "iceberg_tables" VALUES('default','default','tail','/tmp/setu-fixture/out/tail/metadata/00001-faaef3ff-d4f2-49f9-91fd-8199bd17bc3a.metadata.json','/tmp/setu-fixture/out/tail/metadata/00000-4aca531b-b282-47b8-9287-b9ec4b3e53f6.metadata.json','TABLE');
INSERT INTO "iceberg_tables" VALUES('default','default','swapped','/tmp/setu-fixture/out/swapped/metadata/00001-29565e8d-25a8-4a32-ac6c-cfe7c41b27e3.metadata.json','/tmp/setu-fixture/out/swapped/metadata/00000-031ef6b8-d923-433e-b9af-4688e09f7ba3.metadata.json','TABLE');
INSERT INTO "iceberg_tables" VALUES('default','default','begun','/tmp/setu-fixture/out/begun/metadata/00000-1c7d5a74-4c67-470a-89ed-33318b15ae42.metadata.json',NULL,'TABLE');
COMMIT;
