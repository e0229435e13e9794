import pytest
import torch
import torch.nn.functional as F

from vlkit.captioning.config import Naming
from vlkit.captioning.model.lexicon import Lexicon
from vlkit.data.name_lists import Name, parse_names

PHRASES = ["pug", "beagle", "collie", "dog", "sofa", "couch", "Luna", "okapi"]
NAMES = [
    *(Name(dog, (dog,), "dog") for dog in PHRASES[:3]),
    Name("dog", ("dog",)),
    Name("sofa", ("sofa", "couch")),
]


def embed(texts):
    return torch.eye(8)[[PHRASES.index(text.split()[-1][:-1]) for text in texts]]


def guesses(lexicon, **shares):
    """For a picture to which the phrases have those probabilities."""
    logits = torch.tensor([[shares.get(phrase, 1e-6) for phrase in PHRASES]]).log()
    return {g.name: round(g.probability, 2) for g in lexicon((logits + 20) / 100, Naming())[0]}


def test_a_clear_name_is_kept_and_close_ones_give_way_to_their_cover():
    lexicon = Lexicon.embedded(NAMES, embed, centre=torch.zeros(8))
    assert guesses(lexicon, pug=0.8, beagle=0.18, collie=0.02) == {"pug": 0.8, "beagle": 0.18}
    assert guesses(lexicon, pug=0.25, beagle=0.2, collie=0.2, sofa=0.35) == {
        "dog": 0.65,
        "sofa": 0.35,
    }


def test_synonyms_pool_their_probability():
    lexicon = Lexicon.embedded(NAMES, embed, centre=torch.zeros(8))
    assert list(guesses(lexicon, pug=0.4, sofa=0.3, couch=0.3).items())[0] == ("sofa", 0.6)


def test_a_users_name_takes_the_place_of_the_one_that_describes_it():
    lexicon = Lexicon.embedded(NAMES, embed, centre=torch.zeros(8))
    own = lexicon.extended(parse_names(["Luna = pug", "okapi"]), embed, bias=0)
    assert guesses(own, sofa=0.5, pug=0.3, okapi=0.2) == {"sofa": 0.5, "Luna": 0.3, "okapi": 0.2}
    assert guesses(own, pug=0.7, okapi=0.3) == {"Luna": 1.0}  # where it leads, it stands alone
    assert guesses(own, couch=1.0) == {"sofa": 1.0}


def test_eight_bits_keep_the_logits():
    torch.manual_seed(0)
    vectors, picture = F.normalize(torch.randn(6, 768)), F.normalize(torch.randn(1, 768))
    lexicon = Lexicon.embedded(NAMES, lambda texts: vectors)
    exact = 100 * picture @ (vectors - vectors.mean(dim=0)).T
    assert lexicon.logits(picture) == pytest.approx(exact, abs=0.1)
