"""How a batch becomes an update: in one process or several, with the optimizer whole or sharded."""
