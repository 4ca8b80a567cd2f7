"""Time labelmill against other converters. docs/performance.md gives the method."""
