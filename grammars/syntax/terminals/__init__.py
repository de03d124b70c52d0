"""Lark's terminals, which Python's `re` matches in the midst of the whole text.

So a terminal is more than the texts that fit its pattern. `/a|ab/` never takes "ab", because `re`
stops at its first match, and `/a(?!b)/` depends on what comes after it. Here a *token* is the text
that one terminal takes, and has nothing to do with a model's tokens.

1. `scanner` turns a terminal into an automaton. It starts by the character before the token, and
   each state in which the token can end has a *guard*: what the rest of the text must be.
2. The character before and the guards in force make up a *context*. `tokens` finds a terminal's
   tokens in one context, and the contexts that they leave.
3. `contexts` writes each rule out for the contexts that it meets, which gives a plain grammar.
"""
