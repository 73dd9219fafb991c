"""Tables in files: `reader` opens any format as blocks of rows, and `writer` writes them."""
