"""Find a space's fastest config in few trials. Importing this package imports optuna."""

from autotune.search.run import SearchError, SearchResult, Trial, search
from autotune.search.study import STRATEGIES, Search

__all__ = ["STRATEGIES", "Search", "SearchError", "SearchResult", "Trial", "search"]
