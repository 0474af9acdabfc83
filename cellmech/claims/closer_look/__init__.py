"""The claims of CLK, "A Closer Look into LLMs for Table Understanding" (arXiv 2603.15402).

Much of what CLK measures has a shape in any network: HTML has more tokens to spread attention over, and
any router prefers some experts. Such claims presuppose that attention finds the answer's cell at all.
"""
