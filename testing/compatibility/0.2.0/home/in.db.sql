BEGIN TRANSACTION;
CREATE TABLE orders (id INTEGER PRIMARY KEY, amount INTEGER, email TEXT);
INSERT INTO "orders" VALUES(1,10,'a@example.com');
INSERT INTO "orders" VALUES(2,-5,'b@example.com');
INSERT INTO "orders" VALUES(3,30,NULL);
COMMIT;
