import torch

from tests.samples import PHOTOS
from vlkit.vision.encoder import ImageEncoder
from vlkit.vision.regions import RegionSettings
from vlkit.vision.towers.segments import is_scratch, segment


def test_segments_follow_an_edge_and_leave_out_scratch_patches():
    is_left = (torch.arange(64) % 8) < 3  # the grid that they start from splits at 4
    patches = torch.eye(2)[is_left.long()][None].clone()
    patches[0, 7] *= 20
    usable = ~is_scratch(patches)
    (members,) = segment(patches, usable, 8, 8, count=4)
    assert members.sum(dim=0).tolist() == [1] * 7 + [0] + [1] * 56
    assert all(len(set(is_left[own > 0].tolist())) == 1 for own in members)


def test_real_segments_leave_the_embedding_alone_and_are_no_lone_patches(captioner):
    own = captioner.writer.encoder
    merged = ImageEncoder(own.backbone, RegionSettings(unmerged=0.5), own.device)
    views = [own.view(path) for path in sorted(PHOTOS.iterdir())]
    regions = own.encode(views)
    torch.testing.assert_close(regions.embedding, merged.encode(views).embedding)
    areas = (regions.boxes[..., 2:] - regions.boxes[..., :2]).prod(dim=-1)[regions.mask]
    assert (areas > 1.5 / 196).float().mean() > 0.95 and areas.max() < 0.4
