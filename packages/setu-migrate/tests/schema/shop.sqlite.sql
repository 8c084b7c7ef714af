CREATE TABLE teams (
  id INTEGER PRIMARY KEY,
  name VARCHAR(40) NOT NULL UNIQUE,
  lead_id INTEGER CONSTRAINT teams_lead REFERENCES Users DEFERRABLE INITIALLY DEFERRED
);
CREATE TABLE users (
  id INTEGER PRIMARY KEY AUTOINCREMENT, -- never, (ever) reused
  email TEXT NOT NULL CONSTRAINT email_has_at CHECK (email LIKE '%@%'),
  [country] CHAR(2) NOT NULL DEFAULT "IN" COLLATE NOCASE,
  active BOOLEAN NOT NULL DEFAULT 1,
  team_id INTEGER REFERENCES teams (ID) ON DELETE SET NULL,
  boss_id REFERENCES users,
  settings JSON NOT NULL DEFAULT '{}',
  age INTEGER,
  seen TEXT DEFAULT (datetime('now')),
  created DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE UNIQUE INDEX users_email ON users (lower(email));
CREATE TABLE orders (
  user_id INTEGER NOT NULL REFERENCES users ON DELETE CASCADE,
  number INTEGER NOT NULL,
  status TEXT NOT NULL DEFAULT 'new' CHECK (status IN ('new', 'paid', 'it''s off')),
  discount DECIMAL(5,2) DEFAULT 0 CHECK (discount BETWEEN 0 AND 100),
  note VARCHAR(200) DEFAULT 'a\b ''c''',
  PRIMARY KEY (user_id, number)
) WITHOUT ROWID;
CREATE UNIQUE INDEX one_new_order ON orders (user_id) WHERE status = 'new';
CREATE TABLE items (
  user_id INTEGER NOT NULL,
  number INTEGER NOT NULL,
  line SMALLINT NOT NULL,
  price DECIMAL(10,2) NOT NULL,
  quantity INTEGER NOT NULL DEFAULT 1,
  total DECIMAL(12,2) AS (round(price * quantity, 2)) STORED,
  PRIMARY KEY (user_id, number, line),
  CONSTRAINT price_positive CHECK (price > 0),
  FOREIGN KEY (user_id, number) REFERENCES orders ON DELETE CASCADE
);
CREATE INDEX by_price ON items (price DESC, quantity);
CREATE TABLE events (id INTEGER PRIMARY KEY, day DATE NOT NULL, what VARCHAR(20));
CREATE INDEX by_what ON events (what);
CREATE TABLE tickets (id INTEGER PRIMARY KEY AUTOINCREMENT, title VARCHAR(20));
CREATE TABLE log (at DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP, title TEXT);
CREATE VIEW spending AS
  SELECT u.id, Email, sum(i.total) AS spent, count(i.line) AS items
  FROM users u LEFT JOIN orders o ON o.user_id = u.id AND o.status IN ('new', 'paid')
  LEFT JOIN items i USING (user_id, number) GROUP BY u.id;
CREATE VIEW big_spenders AS SELECT email FROM (SELECT * FROM spending) WHERE spent > 10;

INSERT INTO teams (name) VALUES ('red'), ('blue');
INSERT INTO users (email, active, team_id, boss_id, age, created) VALUES
  ('ann@example.com', 1, 1, 2, 'old', '2024-01-02 03:04:05.678'),
  ('bob@example.com', 0, 2, NULL, 30, '2050-01-01 00:00:00');
UPDATE teams SET lead_id = id;
INSERT INTO orders (user_id, number, status) VALUES (1, 1, 'paid'), (1, 2, 'new'), (2, 1, 'it''s off');
INSERT INTO items VALUES (1, 1, 1, 0.10, 3), (1, 2, 1, 19.99, 1), (2, 1, 1, 5, 2);
INSERT INTO events (day, what) VALUES ('2023-05-01', 'old'), ('2024-05-01', 'new');
INSERT INTO tickets (id) VALUES (4999);
DELETE FROM tickets;

CREATE TRIGGER logged AFTER INSERT ON tickets BEGIN INSERT INTO log (title) VALUES (NEW.title); END;
