-- A small shop for SQLite, with foreign keys: sqlite3 prod.db < shop.sql
CREATE TABLE users (
    id INTEGER PRIMARY KEY,
    email VARCHAR(80) NOT NULL UNIQUE,
    name VARCHAR(40),
    born DATE,
    invited_by INTEGER REFERENCES users
);
CREATE TABLE products (id INTEGER PRIMARY KEY, price DECIMAL(8, 2));
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    user_id INTEGER NOT NULL REFERENCES users,
    product_id INTEGER NOT NULL REFERENCES products
);

CREATE TEMP VIEW numbers AS
WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 3000)
SELECT n FROM counted;

INSERT INTO users
SELECT n, 'user' || n || '@shop.test', 'User ' || n, date('1970-01-01', (n * 11) || ' days'),
    iif(n % 10 = 0, n / 10, NULL)
FROM numbers WHERE n <= 1000;
INSERT INTO products SELECT n, n + 0.5 FROM numbers WHERE n <= 400;
INSERT INTO orders SELECT n, n % 1000 + 1, n * 7 % 400 + 1 FROM numbers;
