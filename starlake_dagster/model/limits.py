"""Bounds on input, far above real use. Past one, the file is refused with a clear message."""

FILE_BYTES = 5_000_000
YAML_DEPTH = 64
YAML_VALUES = 500_000  # Counted with aliases expanded.
YAML_CHARACTERS = 10_000_000  # Counted with aliases expanded.
VARIABLE_CHARACTERS = 10_000_000  # All the values of one env file, once filled in.
TEMPLATE_CHARACTERS = 10_000_000
TEMPLATE_STEPS = 500_000  # Loop turns and calls in one rendering.
TEMPLATE_INTEGER_BITS = 4096
SQL_DEPTH = 100  # Brackets within brackets.
# The parser tries some constructs twice at each level of nesting. It may build this many nodes
# for a script, and SQL_NODES_PER_TOKEN more for each word or sign in it.
SQL_NODES = 100_000
SQL_NODES_PER_TOKEN = 20
PATTERN_SECONDS = 1  # To match one file's name.
EXPRESSION_CHARACTERS = 100_000
EXPRESSION_DEPTH = 32

# Data files.
COLUMNS = 4_000  # The names in a header, or the keys of a file's objects at one level.
ROW_BYTES = 2_000_000  # A row of a delimited or fixed-width file.
JSON_OBJECT_BYTES = 256_000_000
# An archive may unpack to the larger of these bytes and this many times its own size.
UNPACKED_BYTES = 1_000_000_000
UNPACKED_RATIO = 200
WORKBOOK_MEMORY_BYTES = 100_000_000  # A workbook's texts and styles, which are read at once.
