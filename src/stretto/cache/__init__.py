"""Who owns which page, in RAM and on disk. Back ends hold the memory; here it is only bytes."""
