"""Print the most frequent words of standard input."""

import re
import sys
from collections import Counter


def most_frequent(text, limit=3):
    """Return (word, count) pairs, most frequent first, whatever their case."""
    return Counter(re.findall(r"\w+", text.lower())).most_common(limit)


def main():
    for word, count in most_frequent(sys.stdin.read()):
        print(count, word)
