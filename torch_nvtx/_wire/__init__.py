"""Python's side of csrc/wire: what torch_nvtx writes into a profile, and how it is read back."""

# A report's rows with these domains are ours. A program's domain of the same name gets another.
PHASE_DOMAINS = {"forward": "Forward", "recompute": "Recompute", "backward": "Gradient"}
FUSED_DOMAIN = "Fused"
LOOP_DOMAIN = "torch_nvtx"

# An operator of this name says that the next heavy one is a recompute.
RECOMPUTE_FOLLOWS = "inductor::recompute"
