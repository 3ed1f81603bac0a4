openapi: 3.1.0
info: {title: Payments, version: "1"}
paths:
  /v1/customers:
    get:
      parameters: &paging
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 10}}
        - {name: starting_after, in: query, schema: {type: string}}
      responses:
        "200":
          description: A page of customers
          content:
            application/json:
              schema:
                required: [data, has_more]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Customer"}}
                  has_more: {type: boolean}
    post:
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: {required: [name], properties: {name: {type: string}}}
      responses:
        "200": {$ref: "#/components/responses/Customer"}
  /v1/customers/{id}:
    parameters: &id
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      responses:
        "200": {$ref: "#/components/responses/Customer"}
    delete:
      responses:
        "204": {description: It is gone}
  /v1/charges:
    get:
      parameters: *paging
      responses:
        "200":
          description: A page of charges
          content:
            application/json:
              schema:
                required: [data, has_more]
                properties:
                  data: {type: array, items: {$ref: "#/components/schemas/Charge"}}
                  has_more: {type: boolean}
    post:
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              required: [customer, amount]
              additionalProperties: false
              properties:
                customer: {type: string}
                amount: {type: integer, minimum: 50}
                metadata: {type: object, additionalProperties: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Charge"}
  /v1/charges/{id}:
    parameters: *id
    get:
      responses:
        "200": {$ref: "#/components/responses/Charge"}
components:
  responses:
    Customer:
      description: A customer
      content: {application/json: {schema: {$ref: "#/components/schemas/Customer"}}}
    Charge:
      description: A charge
      content: {application/json: {schema: {$ref: "#/components/schemas/Charge"}}}
  schemas:
    Customer:
      type: object
      required: [id, name]
      properties:
        id: {type: string}
        name: {type: string}
    Charge:
      type: object
      required: [id, customer, amount, status]
      properties:
        id: {type: string}
        customer: {type: string}
        amount: {type: integer}
        status: {enum: [succeeded, pending, failed]}
        metadata: {type: object, additionalProperties: {type: string}}
