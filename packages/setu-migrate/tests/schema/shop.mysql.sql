CREATE TABLE teams (
  id int unsigned AUTO_INCREMENT PRIMARY KEY,
  name varchar(40) NOT NULL UNIQUE,
  lead_id bigint unsigned
);
CREATE TABLE users (
  id bigint unsigned AUTO_INCREMENT PRIMARY KEY,
  email varchar(120) NOT NULL,
  country char(2) NOT NULL DEFAULT 'IN',
  active tinyint(1) NOT NULL DEFAULT 1,
  level tinyint(1) NOT NULL DEFAULT 0,
  team_id int unsigned,
  boss_id bigint unsigned,
  settings json NOT NULL DEFAULT (json_object()),
  rights set('read', 'write') DEFAULT 'read',
  wakes time DEFAULT '07:00:00',
  worked time,
  bio text,
  created datetime(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) COMMENT 'First seen',
  updated timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
  UNIQUE KEY users_email (email),
  KEY by_price (country),
  KEY by_bio (bio(20)),
  FULLTEXT KEY words (bio),
  CONSTRAINT email_has_at CHECK (email LIKE '%@%'),
  FOREIGN KEY (team_id) REFERENCES teams (id) ON DELETE SET NULL,
  FOREIGN KEY (boss_id) REFERENCES users (id)
) COMMENT 'Who''s who';
ALTER TABLE teams ADD CONSTRAINT teams_lead FOREIGN KEY (lead_id) REFERENCES users (id);
CREATE TABLE orders (
  user_id bigint unsigned NOT NULL,
  number int NOT NULL,
  status enum('new', 'paid', 'it''s off') NOT NULL DEFAULT 'new',
  discount decimal(5,2) DEFAULT 0 CHECK (discount BETWEEN 0 AND 100),
  note varchar(200) DEFAULT 'a\\b ''c''',
  PRIMARY KEY (user_id, number),
  UNIQUE KEY one_new_order ((IF(status = 'new', user_id, NULL))),
  FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE
);
CREATE TABLE items (
  user_id bigint unsigned NOT NULL,
  number int NOT NULL,
  line smallint NOT NULL,
  price decimal(10,2) NOT NULL,
  quantity int NOT NULL DEFAULT 1,
  total decimal(12,2) AS (price * quantity) STORED,
  PRIMARY KEY (user_id, number, line),
  KEY by_price (price DESC, quantity),
  CONSTRAINT price_positive CHECK (price > 0),
  FOREIGN KEY (user_id, number) REFERENCES orders (user_id, number) ON DELETE CASCADE
);
CREATE TABLE events (
  id int AUTO_INCREMENT, day date NOT NULL, what varchar(20), PRIMARY KEY (id, day), KEY by_what (what)
) PARTITION BY RANGE (YEAR(day)) (
  PARTITION old VALUES LESS THAN (2024), PARTITION new VALUES LESS THAN MAXVALUE
);
CREATE TABLE tickets (id int AUTO_INCREMENT PRIMARY KEY, title varchar(20)) AUTO_INCREMENT=5000;
CREATE TABLE log (at datetime NOT NULL DEFAULT CURRENT_TIMESTAMP, title text);
CREATE VIEW spending AS
  SELECT u.id, u.email, sum(i.total) AS spent, count(i.line) AS items
  FROM users u LEFT JOIN orders o ON o.user_id = u.id AND o.status IN ('new', 'paid')
  LEFT JOIN items i ON i.user_id = o.user_id AND i.number = o.number GROUP BY u.id;
CREATE VIEW big_spenders AS SELECT email FROM spending WHERE spent > 10;

INSERT INTO teams (name) VALUES ('red'), ('blue');
INSERT INTO users (email, active, level, team_id, worked, created, updated) VALUES
  ('ann@example.com', 1, 7, 1, '100:30:00', '2024-01-02 03:04:05.678', '2024-01-01'),
  ('bob@example.com', 0, 0, 2, NULL, '2050-01-01', '2024-01-01');
UPDATE users SET boss_id = 2, updated = updated WHERE id = 1;
UPDATE teams SET lead_id = id;
INSERT INTO orders (user_id, number, status) VALUES (1, 1, 'paid'), (1, 2, 'new'), (2, 1, 'it''s off');
INSERT INTO items (user_id, number, line, price, quantity)
  VALUES (1, 1, 1, 0.10, 3), (1, 2, 1, 19.99, 1), (2, 1, 1, 5, 2);
INSERT INTO events (day, what) VALUES ('2023-05-01', 'old'), ('2024-05-01', 'new');

CREATE PROCEDURE log_ticket(t text) INSERT INTO log (title) VALUES (t);
CREATE TRIGGER logged AFTER INSERT ON tickets FOR EACH ROW BEGIN CALL log_ticket(NEW.title); END;
