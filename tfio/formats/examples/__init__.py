"""`tf.train.Example` and `SequenceExample`, to and from Arrow, and the C code that they need."""
