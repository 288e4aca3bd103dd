"""Sound's front end and the sliding window on this machine, from the kernels that devices get."""
