# The Starlake CLI asks for this file. The usual types are built in, and yours go in types.sl.yml.
version: 1
types: []
