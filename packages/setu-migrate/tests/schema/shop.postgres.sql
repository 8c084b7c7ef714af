CREATE SCHEMA audit;
CREATE TYPE mood AS ENUM ('new', 'paid', 'it''s off');
CREATE DOMAIN percent AS numeric(5,2) DEFAULT 0 CHECK (VALUE BETWEEN 0 AND 100);
CREATE TABLE teams (
  id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  name varchar(40) NOT NULL UNIQUE,
  lead_id bigint
);
CREATE TABLE users (
  id bigserial PRIMARY KEY,
  email text NOT NULL CONSTRAINT email_has_at CHECK (email LIKE '%@%'),
  country char(2) NOT NULL DEFAULT 'IN',
  active boolean NOT NULL DEFAULT true,
  team_id integer REFERENCES teams ON DELETE SET NULL,
  boss_id bigint REFERENCES users,
  token uuid NOT NULL DEFAULT gen_random_uuid(),
  settings jsonb NOT NULL DEFAULT '{}',
  tags text[],
  created timestamptz NOT NULL DEFAULT now()
);
ALTER TABLE teams ADD CONSTRAINT teams_lead FOREIGN KEY (lead_id) REFERENCES users DEFERRABLE;
CREATE UNIQUE INDEX users_email ON users (lower(email));
CREATE INDEX users_settings ON users USING gin (settings);
COMMENT ON TABLE users IS 'Who''s who';
COMMENT ON COLUMN users.created IS 'First seen';
CREATE TABLE orders (
  user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
  number integer NOT NULL,
  status mood NOT NULL DEFAULT 'new',
  discount percent,
  note varchar(200) DEFAULT 'a\b ''c''',
  PRIMARY KEY (user_id, number)
);
CREATE UNIQUE INDEX one_new_order ON orders (user_id) WHERE status = 'new';
CREATE TABLE items (
  user_id bigint NOT NULL,
  number integer NOT NULL,
  line smallint NOT NULL,
  price numeric(10,2) NOT NULL CONSTRAINT price_positive CHECK (price > 0),
  quantity integer NOT NULL DEFAULT 1,
  total numeric(12,2) GENERATED ALWAYS AS (price * quantity) STORED,
  PRIMARY KEY (user_id, number, line),
  FOREIGN KEY (user_id, number) REFERENCES orders ON DELETE CASCADE
);
CREATE INDEX by_price ON items (price DESC, quantity);
CREATE TABLE events (id serial, day date NOT NULL, what varchar(20), PRIMARY KEY (id, day))
  PARTITION BY RANGE (day);
CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE events_new PARTITION OF events FOR VALUES FROM ('2024-01-01') TO (MAXVALUE);
CREATE INDEX by_what ON events (what);
CREATE TABLE tickets (id serial PRIMARY KEY, title varchar(20));
CREATE TABLE audit.log (at timestamp NOT NULL DEFAULT LOCALTIMESTAMP, title text);
CREATE VIEW spending AS
  SELECT u.id, u.email, sum(i.total) AS spent, count(i.line) AS items
  FROM users u LEFT JOIN orders o ON o.user_id = u.id AND o.status IN ('new', 'paid')
  LEFT JOIN items i ON i.user_id = o.user_id AND i.number = o.number GROUP BY u.id;
CREATE VIEW big_spenders AS SELECT email FROM spending WHERE spent > 10;

INSERT INTO teams (name) VALUES ('red'), ('blue');
INSERT INTO users (email, active, team_id, boss_id, tags, created) VALUES
  ('ann@example.com', true, 1, 2, '{a,b}', '2024-01-02 03:04:05.678+00'),
  ('bob@example.com', false, 2, NULL, NULL, '2050-01-01 00:00:00+00');
UPDATE teams SET lead_id = id;
INSERT INTO orders (user_id, number, status) VALUES (1, 1, 'paid'), (1, 2, 'new'), (2, 1, 'it''s off');
INSERT INTO items VALUES (1, 1, 1, 0.10, 3), (1, 2, 1, 19.99, 1), (2, 1, 1, 5, 2);
INSERT INTO events (day, what) VALUES ('2023-05-01', 'old'), ('2024-05-01', 'new');
SELECT setval('tickets_id_seq', 4999);

CREATE FUNCTION log_ticket() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN INSERT INTO audit.log (title) VALUES (NEW.title); RETURN NEW; END $$;
CREATE TRIGGER logged AFTER INSERT ON tickets FOR EACH ROW EXECUTE FUNCTION log_ticket();
GRANT SELECT ON users TO PUBLIC;
