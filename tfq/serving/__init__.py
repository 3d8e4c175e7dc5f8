"""`tfq serve`: a server that speaks the protocols of TF Serving."""
