"""Groups in, plan out: loop nests, library steps, and the memory that they share."""
