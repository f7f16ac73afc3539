"""Finds text in stored sessions.

Theory of operation
-------------------
A text has a term if its folded form contains the term's (text.py). That is the whole rule, so a term is never
syntax, may begin in mid-word, and needs no spaces around it. The table `search_texts` holds the folded form
of each message with its feedback, and of titles.

The index (index.py) only narrows down which sessions to look at. It lists each text under its *grams*
(grams.py): the hashes of the few characters at each place in its words. A text that has a term has all of the
term's grams. Where a term has none, or too many texts have them, a list reads back from its newest row.

The index has hashes and no words, since neither FTS5 nor GIN forgets a key when its last row is deleted.
"""
