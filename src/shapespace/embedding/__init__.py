"""The diffusion map: solvers, out-of-sample extension, inverse transform and file format."""
