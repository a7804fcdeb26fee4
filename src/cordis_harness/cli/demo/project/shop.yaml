description: Orders something for a trip, and waits for its delivery.
input_schema:
  type: object
  required: [item, price]
  properties: {item: {type: string}, price: {type: number}}
nodes:
  - id: order
    capability: packing.order
    input_mapping: {item: $.item, price: $.price}
  - id: delivery
    capability: packing.track
    input_mapping: {order: $.order.output.order}
