"""The chunk indexes (appendix C). Each visits only the nodes that lead to the wanted chunks, in columns."""
