"""TransformerLens's own sweeps, run on a stand-in for the model whose passes the engine makes.

TransformerLens still reads the arguments, calls the metric and lays out the result, so those are the same as ever
in each of its versions. A sweep is rehearsed first, to learn which patches it will ask for.
"""
