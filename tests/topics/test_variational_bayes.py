"""Online variational Bayes, against scikit-learn's."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.decomposition import LatentDirichletAllocation

from streamer.topics import variational_bayes


def test_word_distributions_equal_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(60, 0.1), 4)
    corpus = csr_array(rng.poisson(20 * rng.dirichlet(np.full(4, 0.3), 250) @ topics).astype(float))
    reference = LatentDirichletAllocation(
        4,
        doc_topic_prior=0.8,
        topic_word_prior=0.01,
        batch_size=variational_bayes.BATCH_SIZE,
        max_iter=2,
        max_doc_update_iter=variational_bayes.MAX_ITERATIONS_PER_BATCH,
        random_state=0,
        learning_method="online",
        learning_decay=variational_bayes.LEARNING_DECAY,
        learning_offset=variational_bayes.LEARNING_OFFSET,
    ).fit(corpus)
    expected = reference.components_ / reference.components_.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(variational_bayes.fit_word_distributions(corpus, 4, 0.8, 0.01, 2), expected, atol=1e-6)
