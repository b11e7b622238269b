"""One module per command. `orchestration` exports each as a function of the same name."""
