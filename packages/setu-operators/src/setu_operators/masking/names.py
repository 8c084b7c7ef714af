"""The names that fakes are made of. Their order decides what a key gives, so it cannot change."""

FIRST = """
Ada Aiko Alma Amir Anna Arjun Asha Ben Bruno Carla Chen Clara Dana David Diego Elena
Eli Emma Erik Farah Felix Grace Hana Hugo Ida Imran Iris Ivan Jade James Jonas Julia
Kai Kofi Lara Leila Leo Lucia Luis Maya Mei Mira Nadia Nina Noah Nora Omar Oscar
Paul Priya Rafael Ravi Rosa Ruth Sam Sara Simon Sofia Tariq Theo Uma Vera Yusuf Zoe
""".split()  # noqa: SIM905

LAST = """
Abbott Adams Ahmed Alvarez Baker Banda Becker Berg Brooks Byrne Castro Clark Cohen Costa Das Diaz
Dubois Evans Fischer Flores Garcia Gray Gupta Hall Hansen Hughes Ito Iyer Jensen Kaya Keller Khan
Kim Larsen Lee Lopez Marino Mensah Meyer Moreau Murphy Nair Nguyen Novak Okafor Olsen Park Patel
Perez Petrov Reed Rossi Santos Sato Shah Silva Singh Tanaka Torres Walsh Wang Weber Young Zhang
""".split()  # noqa: SIM905
