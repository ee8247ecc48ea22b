import unittest

from wordcount import most_frequent


class MostFrequent(unittest.TestCase):
    def test_case_and_punctuation_are_ignored(self):
        assert most_frequent("Go, go, stop. GO!") == [("go", 3), ("stop", 1)]

    def test_an_empty_text_has_no_words(self):
        assert most_frequent("") == []
