"""The model file: `file` reads and writes it, `schema` names its arrays, `migrate` updates it."""
