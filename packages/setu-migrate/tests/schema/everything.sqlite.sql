CREATE TABLE [odd (one)] ( /* a, ) comment */
  "a""b" TEXT PRIMARY KEY ON CONFLICT REPLACE COLLATE NOCASE, `n` ANY, v INT AS (length("a""b"))
) STRICT, WITHOUT ROWID;
CREATE TABLE notes (id INTEGER PRIMARY KEY, body, lost REFERENCES gone (id));
CREATE INDEX notes_start ON notes (substr(body, 1, 3) COLLATE NOCASE DESC) WHERE body NOT NULL;
CREATE VIRTUAL TABLE search USING fts5(body, content='notes', content_rowid='id');
CREATE TRIGGER indexed AFTER INSERT ON notes BEGIN
  INSERT INTO search (rowid, body) VALUES (NEW.id, NEW.body);
END;
CREATE VIEW z (text) AS SELECT body FROM notes;
CREATE VIEW a AS SELECT own_function(text) FROM z;
CREATE TRIGGER through INSTEAD OF INSERT ON z BEGIN INSERT INTO notes (body) VALUES (NEW.text); END;
PRAGMA foreign_keys = off;
INSERT INTO z VALUES ('the cat');
INSERT INTO [odd (one)] VALUES ('x', 1);
PRAGMA user_version = 12;
