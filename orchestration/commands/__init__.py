"""The commands: each checks its arguments and calls the layers below. `orchestration` exports them."""
