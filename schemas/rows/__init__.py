"""The pandera schemas that say what a valid row is, with one module for each kind of data.

A row is checked at up to two points in a build:

1. The validate stage checks each record's fields as text, against the module's record schema. A record that fails is
   dropped as `invalid`.
2. The filter stage checks what can only be seen after parsing, such as a conversation's turns. The kind parses each
   row once, in `inspect`, and validates the result against a second schema.

`checks` has what the schemas share, and `goldline.kinds.validation` turns their failures into ledger details.
`published` has the schemas of the finished ledger, rows and findings, which are checked before a version is stored.

The modules here import pandera, which is slow to import and absent on training machines. Import them inside the
function that needs them.
"""
