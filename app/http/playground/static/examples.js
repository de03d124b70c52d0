// The tests run each of these on the default model, and read the answer.

export const EXAMPLES = [
  {
    name: "Extract: an invoice",
    kind: "extract",
    prompt: `Harbour Light Supplies Ltd
14 Quay Street, Bristol

Invoice number: HL-20417
Date: 14 March 2024
Bill to: Marta Okafor

Two brass lanterns, with delivery.
Total due: £1,284.50`,
    constraint: `{
  "description": "Extract the invoice.",
  "type": "object",
  "properties": {
    "seller": {"type": "string"},
    "invoice_number": {"type": "string"},
    "date": {"type": "string", "format": "date"},
    "customer": {"type": "string"},
    "total": {"type": "number"},
    "email": {"type": ["string", "null"]}
  },
  "required": ["seller", "invoice_number", "date", "customer", "total", "email"]
}`,
  },
  {
    name: "JSON Schema: a person",
    kind: "json",
    prompt: "Ada Lovelace, a mathematician, was born in London in 1815.",
    constraint: `{
  "type": "object",
  "properties": {
    "name": {"type": "string"},
    "job": {"enum": ["poet", "mathematician", "sailor"]},
    "city": {"type": "string"},
    "year": {"type": "integer"}
  },
  "required": ["name", "job", "city", "year"]
}`,
  },
  {
    name: "Regex: a date",
    kind: "regex",
    prompt: "When did people first land on the Moon?",
    constraint: "July \\d{1,2}, \\d{4}",
  },
  {
    name: "Grammar: a sum",
    kind: "grammar",
    prompt: "What is 12 plus 30? Write the sum and its result.",
    constraint: `root ::= number " " [-+*/] " " number " = " number
number ::= [0-9]{1,4}`,
  },
  {
    name: "Bundled grammar: any JSON",
    kind: "bundled",
    prompt: "Give the capital of France and its river as JSON.",
    constraint: "json",
  },
  {
    name: "Choices: a review",
    kind: "choice",
    prompt: "Is this review positive or negative?\nThe soup was cold and the waiter was rude.",
    constraint: "positive\nnegative",
  },
];
