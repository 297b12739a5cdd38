"""The decorators through which a bus declares patterns."""

from postroad.patterns.decorators.composition import CompositionDecorators
from postroad.patterns.decorators.routing import RoutingDecorators
from postroad.patterns.decorators.transformation import TransformationDecorators


class PatternDecorators(RoutingDecorators, TransformationDecorators, CompositionDecorators):
    pass
