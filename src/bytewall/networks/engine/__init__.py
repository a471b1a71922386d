"""The tile engine: embed, encode tiles locally, pool, then a small head.

token   a byte, or padding
row     one stride of tokens; the files of a batch lie end to end, each from the start of a row
tile    what has one state: it starts at a row, and also reads the net's halo rows
window  the tokens that one filter reads at one place; a tile holds one (MalConv) or a stride of them
piece   a part of a long file, pooled alone
cell    a stretch of a file in a proof: one tile, or several merged
"""
