"""`tfq serve`: an embedded server that speaks the protocols of TF Serving."""
