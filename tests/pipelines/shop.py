"""A shop's methods, and a correct pipeline of eight nodes over them."""

from tests.pipelines.bench import object_of


def one_of(*values):
    return {"type": "string", "enum": list(values)}


def list_of(items):
    return {"type": "array", "items": items}


def add_shop(bench):
    def method(name, takes, gives, answer, writes=False):
        gives = object_of(*answer, **gives)
        bench.method(name, lambda params: answer, takes=takes, gives=gives, writes=writes)

    method(
        "find_customer",
        object_of("customer_id", customer_id={"type": "string", "pattern": "^c-"}),
        {"name": "string", "email": "string", "tier": one_of("basic", "gold"), "since": "string"},
        {"name": "Li", "email": "li@example.com", "tier": "gold", "since": "2020-01-01T00:00:00Z"},
    )
    method(
        "reserve",
        object_of("sku", "quantity", sku="string", quantity={"type": "integer", "minimum": 1}),
        {"ref": "string", "price": "number", "state": one_of("held", "backorder")},
        {"ref": "r1", "price": 2.5, "state": "held"},
    )
    method(
        "score_risk",
        object_of("email", email="string", amount="number"),
        {"level": one_of("low", "medium", "high"), "reasons": list_of({"type": "string"})},
        {"level": "low", "reasons": []},
    )
    method(
        "charge",
        object_of("amount", "currency", amount="number", currency=one_of("EUR", "USD", "CNY")),
        {"receipt": "string", "outcome": one_of("captured", "pending")},
        {"receipt": "p1", "outcome": "captured"},
        writes=True,
    )
    method(
        "ship",
        object_of(
            "refs",
            refs=list_of({"type": "string"}),
            options=object_of(speed=one_of("standard", "express"), wrap=one_of("plain", "gift")),
        ),
        {"tracking": "string"},
        {"tracking": "t1"},
        writes=True,
    )
    method("release", object_of("refs", refs=list_of({"type": "string"})), {}, {}, writes=True)
    method(
        "send_mail",
        object_of("address", "body", address="string", body="string", reference="string"),
        {"delivered": "boolean"},
        {"delivered": True},
        writes=True,
    )


GIVEN = {"customer": "c-1", "currency": "EUR", "lines": [{"sku": "a", "quantity": 2}]}
ORDER = """\
description: Takes an order.
timeout_ms: 30000
input_schema:
  type: object
  required: [customer, lines, currency]
  properties:
    customer: {type: string, minLength: 3}
    currency: {type: string, enum: [EUR, USD]}
    lines:
      type: array
      items:
        type: object
        required: [sku, quantity]
        properties:
          sku: {type: string}
          quantity: {type: integer}
nodes:
  - id: buyer
    capability: find_customer
    input_mapping:
      customer_id: $.customer
  - id: stock
    capability: reserve
    for_each: $.lines
    max_concurrency: 4
    input_mapping:
      sku: $.item.sku
      quantity: $.item.quantity
  - id: risk
    capability: score_risk
    input_mapping:
      email: $.buyer.output.email
      amount: $.stock.output.map(r, r.price).sum()
    fallback_strategy:
      value: {level: medium, reasons: []}
  - id: payment
    capability: charge
    condition: $.risk.output.level in ["low", "medium"] && $.stock.output.all(r, r.state == "held")
    input_mapping:
      amount: $.stock.output.map(r, r.price).sum()
      currency: $.currency
  - id: shipment
    capability: ship
    condition: $.payment.status == "success" && $.payment.output.outcome != "pending"
    input_mapping:
      refs: $.stock.output.filter(r, r.state != "backorder").sortBy(r, r.price).map(r, r.ref)
      options:
        speed: '$.buyer.output.tier == "gold" ? "express" : "standard"'
        wrap: plain
  - id: undo
    capability: release
    condition: $.payment.status in ["error", "skipped"]
    input_mapping:
      refs: $.stock.output.map(r, r.ref)
  - id: notice
    capability: send_mail
    on_skipped_input: skip
    input_mapping:
      address: $.buyer.output.email
      body:
        $expr: '"Dear " + $.buyer.output.name + ", see " + $.shipment.output.tracking'
      reference: $.context.trace_id
  - id: welcome
    capability: send_mail
    condition: timestamp($.buyer.output.since) > $.now - duration("24h")
    fallback_strategy: skip
    input_mapping:
      address: $.buyer.output.email
      body: Welcome!
edges:
  - from: notice
    to: welcome
output:
  - $.payment.output.receipt
  - $.notice.output.delivered
"""
