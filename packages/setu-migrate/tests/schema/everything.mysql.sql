SET sql_mode = '';
CREATE TABLE `odd ``one`` (a, b)` (
  id smallint(5) unsigned zerofill NOT NULL AUTO_INCREMENT,
  `kéy, 100%` varchar(10) CHARACTER SET latin1 COLLATE latin1_german1_ci NOT NULL DEFAULT 'ü''\\,)',
  hidden int INVISIBLE,
  bits bit(5) DEFAULT b'101',
  raw binary(3) DEFAULT 0x00ff01,
  never date NOT NULL DEFAULT '0000-00-00',
  place point NOT NULL SRID 4326,
  doc json DEFAULT (json_array('é')),
  first varchar(5) AS (doc ->> '$[0]'),
  note text COMMENT 'line\none, */ two',
  PRIMARY KEY (`kéy, 100%`),
  KEY (id),
  KEY unseen (note(5) DESC) COMMENT 'x' INVISIBLE,
  KEY listed ((CAST(doc AS char(5) ARRAY))),
  SPATIAL KEY (place),
  FULLTEXT KEY words (note) WITH PARSER ngram,
  CONSTRAINT lax CHECK (note <> 'é''') NOT ENFORCED
) ROW_FORMAT=COMPACT COLLATE utf8mb4_unicode_ci COMMENT 'AUTO_INCREMENT=5 (not)' AUTO_INCREMENT=70;
CREATE TABLE plain (a int NOT NULL, b int, UNIQUE KEY (a), KEY (b));
CREATE TABLE parts (a int, d date) PARTITION BY LIST (a) SUBPARTITION BY HASH (TO_DAYS(d))
  SUBPARTITIONS 2 (PARTITION x VALUES IN (1, 2), PARTITION y VALUES IN (NULL));
CREATE FUNCTION twice(n int) RETURNS int DETERMINISTIC RETURN n * 2;
CREATE ALGORITHM=MERGE SQL SECURITY INVOKER VIEW z AS SELECT a, twice(b) AS b FROM plain
  WHERE a > 0 WITH CHECK OPTION;
CREATE VIEW a AS SELECT b FROM z;
INSERT INTO plain VALUES (1, 2);
INSERT INTO parts VALUES (1, '2020-01-01');
INSERT INTO `odd ``one`` (a, b)` (hidden, never, place)
  VALUES (3, '2020-01-01', ST_GeomFromText('POINT(1 2)', 4326));
SET sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT';
CREATE PROCEDURE "say"(OUT s text) COMMENT 'DEFINER=x' BEGIN SET s = 'a' || ';'; END;
CREATE TRIGGER second BEFORE INSERT ON plain FOR EACH ROW SET NEW.b = NEW.b + 1;
CREATE TRIGGER zeroth BEFORE INSERT ON plain FOR EACH ROW PRECEDES second SET NEW.b = NEW.b * 10;
CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01' DISABLE DO DELETE FROM plain;
