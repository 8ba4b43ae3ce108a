"""k-LRMC: one graph, rebuilt from each view's graph by local linear reconstruction.

docs/methods/k-lrmc.md has the equations. In its symbols, `links` are the views' graphs S_v,
`weights` the reconstruction weights W_v, and the fused graph is S.
"""
