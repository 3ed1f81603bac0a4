name: billing
services:
  db:
    copy: db
    user: user
    command: sh start.sh
    init: {script: db/seed.sql, type: sql}

  payments:
    mock:
      mode: stateful
      openapi: payments.yaml
      hosts: [api.payments.example]
      data:
        /v1/customers:
          - {id: cus_acme, name: Acme}
          - {id: cus_globex, name: Globex}

  app:
    copy: app
    command: python3 billing.py
    port: 8000
    expose: true
    health: /invoices
    env:
      DATABASE_URL: postgresql://billing:${DB_PASSWORD:-billing}@db:5432/billing
      PAYMENTS_URL: http://payments
