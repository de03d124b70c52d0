"""Character sets, the expression notation, and the automata that are built from it."""
