CREATE TABLE invoices (
  id       serial PRIMARY KEY,
  customer text NOT NULL,
  cents    integer NOT NULL CHECK (cents > 0),
  charge   text
);

INSERT INTO invoices (customer, cents) VALUES ('cus_acme', 4900), ('cus_acme', 1200), ('cus_globex', 9900);
