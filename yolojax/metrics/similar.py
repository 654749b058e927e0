"""Which classes are easily mistaken for one another, in the data sets that say so."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool

# Hoiem, Chodpathumwan and Dai, "Diagnosing Error in Object Detectors". The last three are like nothing else.
VOC_GROUPS = (
    "airplane bicycle boat bus car motorcycle train",
    "bird cat cow dog horse person sheep",
    "chair couch diningtable",
    "airplane bird",
    *("bottle", "pottedplant", "tv"),
)
COCO_SUPERCATEGORIES = (
    "person",
    "bicycle car motorcycle airplane bus train truck boat",
    "trafficlight firehydrant stopsign parkingmeter bench",
    "bird cat dog horse sheep cow elephant bear zebra giraffe",
    "backpack umbrella handbag tie suitcase",
    "frisbee skis snowboard sportsball kite baseballbat baseballglove skateboard surfboard tennisracket",
    "bottle wineglass cup fork knife spoon bowl",
    "banana apple sandwich orange broccoli carrot hotdog pizza donut cake",
    "chair couch pottedplant bed diningtable toilet",
    "tv laptop mouse remote keyboard cellphone",
    "microwave oven toaster sink refrigerator",
    "book clock vase scissors teddybear hairdrier toothbrush",
)
COCO_SPELLING = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def similar_classes(classes: Sequence[str]) -> Bool[np.ndarray, "classes classes"]:
    """By VOC's groups if all the names are VOC's, by COCO's if all are COCO's; otherwise no two classes are alike."""
    names = [re.sub(r"[ _-]", "", name.lower()) for name in classes]
    names = [COCO_SPELLING.get(name, name) for name in names]
    for groups in (VOC_GROUPS, COCO_SUPERCATEGORIES):
        member = np.array([[name in group.split() for group in groups] for name in names])
        if member.any(axis=1).all():
            return member @ member.T
    return np.eye(len(names), dtype=bool)
