"""Ask and tell: what to label next, when to audit, and when to stop.

`state` is what a campaign remembers, and a `snapshot` adds its rows, labels and models. Each of the `steps`
turns one snapshot into the next. The `rule` chooses them, or else the user does, through `manual`.
"""
