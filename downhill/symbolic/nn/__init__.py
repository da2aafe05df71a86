"""Neural network ops with Theano's signatures: convolution, pooling, activations and losses."""
