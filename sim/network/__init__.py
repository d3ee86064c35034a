"""Traffic as fluid: what a step sends, how flows share links, and how long jobs then take."""
