from eros_extraction.batching import batches_by_length


def test_a_batch_fits_the_budget_with_its_padding_and_a_longer_input_goes_alone():
    assert batches_by_length([30, 500, 45, 100, 50, 10], max_tokens=100) == [[1], [3], [4, 2], [0, 5]]


def test_inputs_of_equal_length_keep_their_order():
    assert batches_by_length([5, 9, 5, 5, 9], max_rows=2) == [[1, 4], [0, 2], [3]]


def test_an_input_that_would_be_mostly_padding_starts_a_new_batch():
    assert batches_by_length([10, 4, 5, 2, 1], min_fill=0.5) == [[0, 2], [1, 3], [4]]


def test_no_inputs_give_no_batches():
    assert batches_by_length([], max_rows=4) == []
