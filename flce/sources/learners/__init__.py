"""How a coalition's model is made from its clients' data. Each way is one file here."""
