"""The algorithms of Perennial. Nothing here prints, parses arguments or imports Ray or MLflow."""
