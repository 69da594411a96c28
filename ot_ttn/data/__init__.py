"""Analysis of training rows that all learners share: duplicates, column types, dependence, gaps, folds and sampling."""
