source: sqlite:///in.db
destination: sqlite:///sealed.db
streams:
  orders:
    steps:
      - mask: {columns: {email: hash}, key: "sealed:gAAAAABrNkkjVHBoq-HjdeiQNZW7rgHlF6iDrjCSZImArqKpkimUPgcTwlpZ-HULi2NaHFLjDsjyhxrCAlQCdBGgqgG0eUC_F3_kG1QttQzxpck-ub04EMzLYpaDAOuTexE9LgLJieWWts0iLaWMar0gOnU9w_TFeA=="}
